"""Files whose orientation metadata Chromium does not apply."""

from PIL import Image, PngImagePlugin

from tests.support.pictures import SCENE, encoded

_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="{}"/></rdf:RDF></x:xmpmeta>'
)


def generate_files_with_ignored_orientation():
    """Yield (name, content) pairs. Each file is shown as `SCENE`."""
    for kind in ("JPEG", "PNG"):
        for block in (b"not a TIFF header", b"II*\0"):
            yield f"{kind}, malformed EXIF {block}", encoded(SCENE, kind, exif=b"Exif\0\0" + block)
    for orientation in (3, 6):
        xmp, exif, unrelated_exif = _XMP.format(orientation), Image.Exif(), Image.Exif()
        exif[0x0112], unrelated_exif[0x010F] = orientation, "Camera make"
        for kind in ("JPEG", "WEBP", "AVIF"):
            yield f"{kind}, XMP {orientation}", encoded(SCENE, kind, xmp=xmp.encode(), quality=95)
        yield f"JPEG, XMP {orientation} and EXIF", encoded(SCENE, "JPEG", xmp=xmp.encode(), exif=unrelated_exif)

        xmp_chunk, text_chunk = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
        xmp_chunk.add_itxt("XML:com.adobe.xmp", xmp)
        text_chunk.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes()):8}\n{exif.tobytes().hex()}\n")
        yield f"PNG, XMP {orientation}", encoded(SCENE, pnginfo=xmp_chunk)
        yield f"PNG, EXIF {orientation} in a text chunk", encoded(SCENE, pnginfo=text_chunk)
        yield f"PNG, EXIF {orientation} after the pixels", _move_exif_chunk_to_end(encoded(SCENE, exif=exif))


def _move_exif_chunk_to_end(png):
    start = png.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(png[start : start + 4])
    return png[:start] + png[end:-12] + png[start:end] + png[-12:]
