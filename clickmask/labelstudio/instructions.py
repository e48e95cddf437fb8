"""The instructions that labelers see when they start on a project."""

import hashlib

SETUP_STEPS = "switch on Auto-Annotation, click a label in the first row and press K"
INSTRUCTIONS = """\
<h3>Once</h3>
<ol>
<li>Switch on <b>Auto-Annotation</b> in the bottom bar.</li>
<li>Click a label in the first row, then press <b>K</b> for the point tool or <b>R</b> for the box tool.
The tool stays selected, and so does the label until the next task.</li>
</ol>
<h3>For each object</h3>
<ol>
<li>With its label selected, click the middle of the object, or drag a box around it.</li>
<li>Click what is missing. <b>Alt-click</b> what is too much.</li>
<li>Accept with the tick in the bottom bar. <b>Auto-Accept Suggestions</b> does that after every click.
Change the label only afterwards.</li>
</ol>
<h3>To change an accepted mask</h3>
<ul>
<li>To remove a part, <b>Ctrl-Alt-click</b> it. To add a part, <b>Ctrl-click</b> inside the mask, then click the part.
This takes up to 5 seconds. On a Mac, use Cmd for Ctrl.</li>
<li>To relabel a mask, click it or its row under Regions, click the new label, and press <b>U</b>.</li>
</ul>
"""
# Of the instructions that clickmask 0.1 wrote, without whitespace.
_OUTDATED_DIGEST = "03eb364d03bf845e"


def is_replaceable(instructions: str | None) -> bool:
    """Whether a project's `instructions` are empty, or are unedited ones from clickmask."""
    text = "".join((instructions or "").split())
    is_outdated = hashlib.sha256(text.encode()).hexdigest().startswith(_OUTDATED_DIGEST)
    return is_outdated or text in ("", "".join(INSTRUCTIONS.split()))
