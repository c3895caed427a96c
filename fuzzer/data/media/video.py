"""Video, held as uint8 `[T, C, H, W]`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fuzzer.data import limits
from fuzzer.data.media.image import ImageMedium, from_picture, require_decodable
from fuzzer.errors import needing_extra
from fuzzer.store.records import Form

if TYPE_CHECKING:
    from fuzzer.config import Config

_FRAMES_A_SECOND = 8


class VideoMedium(ImageMedium):
    name = "video"
    suffixes = (".avi", ".mp4", ".mkv", ".mov", ".webm", ".mpg", ".mpeg", ".m4v")
    leading_axes = "t"

    def decode(self, source: Any, config: "Config") -> NDArray[np.uint8]:
        """`frames` frames, evenly spread over the clip."""
        with needing_extra("video"):
            import av

        with av.open(str(source)) as file:
            if not file.streams.video:
                raise ValueError("it has no video in it")
            require_decodable(file.streams.video[0].width, file.streams.video[0].height, config, config.frames)
            limits.FRAMES.require(sum(1 for _ in islice(file.demux(video=0), limits.FRAMES.most + 1)))
        # A header's count of frames is often missing or wrong, and the whole clip may not fit in memory.
        with av.open(str(source)) as file:
            count = sum(1 for _ in file.decode(video=0))
        wanted = np.linspace(0, count - 1, config.frames).round().astype(int).tolist()
        with av.open(str(source)) as file:
            frames = {
                number: from_picture(frame.to_image().rotate(frame.rotation, expand=True), config)
                for number, frame in enumerate(file.decode(video=0))
                if number in wanted
            }
        return np.stack([frames[number] for number in wanted])

    def write(self, item: Any, stem: Path, form: Form) -> dict[str, Any]:
        """Lossless, so that what is played is what failed."""
        with needing_extra("video"):
            import av

        path, is_grey = stem.with_suffix(".mkv"), item.shape[1] == 1
        with av.open(str(path), "w") as file:
            stream: Any = file.add_stream("ffv1", rate=_FRAMES_A_SECOND)
            stream.height, stream.width = item.shape[2:]
            stream.pix_fmt = "bgr0"
            for frame in np.moveaxis(item.repeat(3, 1) if is_grey else item[:, :3], 1, -1):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
            file.mux(stream.encode())
        return {"path": path.name}

    def read_back(self, columns: dict[str, Any], folder: Path, form: Form, original: Any) -> Any:
        with needing_extra("video"):
            import av

        with av.open(str(folder / columns["path"])) as file:
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
        return np.ascontiguousarray(np.moveaxis(frames, -1, 1)[:, : original.shape[1]])
