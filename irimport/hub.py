"""Files on the Hugging Face hub, which are named `hf://owner/repo/path`."""

from __future__ import annotations

import os
import posixpath
import re
from pathlib import Path

import attrs

from irimport.ir.errors import FileError
from irimport.ir.quoting import printable, quoted

_SCHEME = re.compile(r"hf:[/\\]+")  # A `Path` makes one slash of the two.
_ADDRESS = re.compile(r"(?P<repo>[^/]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<path>.+)")


@attrs.frozen
class HubFile:
    """A file of a model's repository, at a branch, tag or commit, or else on the main branch."""

    repo: str
    path: str
    revision: str | None

    def beside(self, location: str) -> HubFile:
        """The file at a relative `location`, which must lie in this one's folder or below it."""
        relative = posixpath.normpath(location)
        if relative.startswith("/") or relative.split("/")[0] == ".." or "\\" in relative:
            raise FileError(f"{self}: external data {quoted(location)} lies outside its folder")
        return attrs.evolve(self, path=posixpath.join(posixpath.dirname(self.path), relative))

    def download(self) -> Path:
        """The file in the hub's cache, fetched unless it is current. A terminal shows progress."""
        try:
            import huggingface_hub
        except ImportError as error:
            raise FileError(f'{self}: the hub needs: pip install "irimport[hub]"') from error
        try:
            return Path(
                huggingface_hub.hf_hub_download(self.repo, self.path, revision=self.revision)
            )
        except Exception as error:  # They come from the hub's library, and from its HTTP client.
            cause = printable(" ".join(str(error).split()))[:400]
            raise FileError(f"{self}: cannot be downloaded: {cause}") from error

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return printable(f"hf://{self.repo}{revision}/{self.path}")


def hub_file(source: str | os.PathLike[str]) -> HubFile | None:
    """The file that `source` names on the hub; None if it is a local path."""
    text = os.fspath(source)
    if (scheme := _SCHEME.match(text)) is None:
        return None
    if (parts := _ADDRESS.fullmatch(text[scheme.end() :].replace("\\", "/"))) is None:
        raise FileError(
            f"{quoted(text)} names no file. Write it like hf://owner/repo/onnx/model.onnx"
        )
    return HubFile(parts["repo"], parts["path"], parts["revision"])
