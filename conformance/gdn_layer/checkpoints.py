"""One layer's weights in other arrangements: either checkpoint layout, transposed, or one rank's share."""

import numpy as np

from goldref.kernels.shapes import GdnLayerShape, gdn_layer_shape
from goldref.ops.call import Call, Outputs
from goldref.reference.formats import Array
from goldref.reference.gdn_layer import flat_order

PROJECTIONS = ("w_qkvz", "w_ba", "w_out")


def shape_of(call: Call) -> GdnLayerShape:
    options = {name: x for name, x in call.options.items() if name not in ("eps", "flat")}
    return gdn_layer_shape(*call.arrays.values(), **options)


def flattened(call: Call) -> Call:
    """The weights of an interleaved call in the flat order. Its options are left as they are."""
    shape, axis = shape_of(call), int(call.options.get("transposed", False))
    orders = zip(("w_qkvz", "w_ba"), (flat_order(shape.rule.key_heads, *x) for x in shape.widths), strict=True)
    return call.with_(**{name: call[name].take(order, axis) for name, order in orders})


def swapped(call: Call) -> Call:
    """The projections with their axes swapped. The options are left as they are."""
    return call.with_(**{name: np.ascontiguousarray(call[name].T) for name in PROJECTIONS})


class Share:
    """Some of a layer's key heads with their value heads, as one rank of a tensor-parallel layer has them."""

    def __init__(self, whole: Call, key_heads: Array) -> None:
        shape = shape_of(whole)
        count, (qkvz, ba) = shape.rule.key_heads, shape.widths

        def mine(*widths: int, flat: bool = True) -> Array:
            """Which entries are this share's, where each key head has parts of these widths."""
            interleaved = np.repeat(np.isin(np.arange(count), key_heads), sum(widths))
            return interleaved[flat_order(count, *widths)] if flat else interleaved

        self.channels, self.value_heads = mine(*qkvz[:3]), mine(ba[0])
        flat, axis = whole.options.get("flat", False), int(whole.options.get("transposed", False))
        cuts = {
            "w_qkvz": (mine(*qkvz, flat=flat), axis),
            "w_ba": (mine(*ba, flat=flat), axis),
            "w_conv": (self.channels, 0),
            "a_log": (self.value_heads, 0),
            "dt_bias": (self.value_heads, 0),
            "w_out": (mine(qkvz[3]), 1 - axis),
            "conv_state": (self.channels, 2),
            "recurrent_state": (self.value_heads, 1),
        }
        tensors = {name: x.compress(cuts[name][0], cuts[name][1]) for name, x in whole.tensors.items() if name in cuts}
        #: A layer in its own right. The outputs of all the shares add up to the whole's.
        self.call = whole.with_(key_heads=len(key_heads), **tensors)

    def states_in(self, whole: Outputs) -> Outputs:
        return whole[1][..., self.channels], whole[2][:, self.value_heads]
