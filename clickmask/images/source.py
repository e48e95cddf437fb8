"""An image before and after it has been fetched."""

import hashlib
import re
from dataclasses import dataclass

from clickmask.geometry import Size, Window


@dataclass(frozen=True)
class ImageSource:
    """Where a task says its image is. `project` is the number and creation time, as /predict spells it."""

    project: str
    task: int
    url: str

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.project} {self.url}".encode()).hexdigest()[:32]

    @property
    def log_fields(self) -> dict[str, object]:
        return {"project": self.project, "task": self.task}

    def __str__(self) -> str:
        """Safe to log: without a login or a signature."""
        url = re.sub(r"//[^/?]*@", "//", self.url[:2000])
        return repr(url.partition("&" if "/data/local-files/?d=" in url else "?")[0][:200])


@dataclass(frozen=True)
class ImageRecord:
    """What was found there."""

    digest: str
    size: Size

    def embedding_key(self, fingerprint: str, crop: Window | None) -> str:
        """Names an embedding by what made it."""
        return f"{fingerprint}:{self.digest}:{','.join(map(str, crop or self.size.window))}"


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
