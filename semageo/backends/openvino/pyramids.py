"""The pyramids of `semageo.network.pyramids` as OpenVINO nodes."""

from semageo.backends.openvino.blocks import apply_c2psa, apply_c3k2, apply_sppf, apply_stem
from semageo.backends.openvino.layers import LayerBuilder
from semageo.backends.openvino.nodes import Node, ops


def _apply_stage(builder: LayerBuilder, name: str, x: Node, first_index: int = 0) -> Node:
    x = builder.apply_conv(x, f"pyramid.{name}.{first_index}", 2)
    return apply_c3k2(builder, f"pyramid.{name}.{first_index + 1}", x)


def _apply_last_stage(builder: LayerBuilder, name: str, x: Node) -> Node:
    x = apply_sppf(builder, f"pyramid.{name}.2", _apply_stage(builder, name, x))
    return apply_c2psa(builder, f"pyramid.{name}.3", x)


def build_pyramid(builder: LayerBuilder, pixels: Node, pixel_divisor: float, *, shallow: bool) -> list[Node]:
    """Return the levels of `ShallowPyramid` or `BaselinePyramid`, finest first. `pixels` is float, from 0 to 255."""

    def merge_top_down(name: str, coarse: Node, fine: Node) -> Node:
        return apply_c3k2(builder, f"pyramid.{name}", fine, coarse)

    def merge_bottom_up(level: int, fine: Node, coarse: Node) -> Node:
        downsampled = builder.apply_conv(fine, f"pyramid.down{level - 1}", 2)
        return apply_c3k2(builder, f"pyramid.p{level}", ops.concat([downsampled, coarse], 1))

    b2 = _apply_stage(builder, "b2", apply_stem(builder, "pyramid.b2.0", pixels, pixel_divisor), 1)
    b3 = _apply_stage(builder, "b3", b2)
    if shallow:
        b4 = _apply_last_stage(builder, "b4", b3)
        t3 = merge_top_down("t3", b4, b3)
        p2 = merge_top_down("p2", t3, b2)
        p3 = merge_bottom_up(3, p2, t3)
        p4 = merge_bottom_up(4, p3, b4)
        return [p2, p3, p4, merge_bottom_up(5, p4, builder.apply_conv(b4, "pyramid.b5", 2))]
    b4 = _apply_stage(builder, "b4", b3)
    b5 = _apply_last_stage(builder, "b5", b4)
    t4 = merge_top_down("t4", b5, b4)
    p3 = merge_top_down("p3", t4, b3)
    p4 = merge_bottom_up(4, p3, t4)
    return [p3, p4, merge_bottom_up(5, p4, b5)]
