import numpy as np

from samescale.runtime.io.container import pack_container, read_container


def test_indices_are_int32_whatever_the_pointer_size(tmp_path):
    content, content_64_bit = (pack_container("scale", {}, {"a": np.arange(3, dtype=dtype)}) for dtype in ("i4", "i8"))
    assert content == content_64_bit
    (tmp_path / "a.scale").write_bytes(content)
    indices = read_container(tmp_path / "a.scale").read_indices("a", 3, range(3))
    assert indices.dtype == np.int32 and indices.tolist() == [0, 1, 2]
