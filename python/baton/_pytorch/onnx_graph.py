"""An exported graph with the names that a user knows, and the files that Baton reads it from."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from .._arrays import Array
from .._errors import error
from .failures import module_path
from .rewriting import MOVES_STATISTICS

# The metadata that tells Baton which initializers are trained. engine/onnx/roles.cpp reads it.
_ROLES_KEY = "baton.roles"
_WEIGHTED = ("Gemm", "MatMul", "Conv", "ConvTranspose")
_SQUASHING = ("Softmax", "LogSoftmax", "Sigmoid")


class OnnxGraph:
    """Weights have their names in the module. A node is named MODULE/OPERATOR, and its result MODULE/OPERATOR:0."""

    def __init__(
        self,
        model: Any,
        weight_names: Mapping[str, str],
        inputs: Sequence[str],
        outputs: Sequence[str],
        changed: Mapping[str, Array],
    ) -> None:
        """After `outputs`, the exported graph gives the next value of each buffer in `changed`."""
        self._model, self._graph = model, model.graph
        # For each output: the axes that grow with the batch. Empty if the export takes only one size of batch.
        self.free_axes: dict[str, list[int]] = {}
        # For each module: its last node. Only that of a module which gives one tensor has all of its result.
        self.ends: dict[str, str] = {}
        self._name_nodes()
        self._name_weights(weight_names)
        results = list(self._graph.outputs)
        self._graph.outputs.clear()
        taken = {*weight_names.values()}
        self.inputs = {name: _unused(name, taken) for name in inputs}
        self.outputs = {name: _unused(name, taken) for name in outputs}
        for value, name in zip(self._graph.inputs, self.inputs.values(), strict=True):
            value.name = name
        for value, name in zip(results, self.outputs.values(), strict=False):
            self._graph.outputs.append(
                self._add("Identity", [value], name, self._graph[-1] if len(self._graph) else None)
            )
            self._graph.outputs[-1].type, self._graph.outputs[-1].name = value.type, name
        for name, value in zip(changed, results[len(outputs) :], strict=True):
            self._track(name, changed[name], value)
        self._drop_unused()
        self.statistics = self._find_statistics()

    @property
    def weights(self) -> list[str]:
        return list(self._graph.initializers)

    def weights_by_use(self) -> list[str]:
        """In the order of the nodes that read them."""
        return [value.name for node in self._graph for value in node.inputs if value and value.is_initializer()]

    def _add(self, kind: str, inputs: Sequence[Any], name: str, after: Any, **attributes: Any) -> Any:
        domain, _, operator = kind.rpartition(".")
        node = ir.node(operator, inputs, attributes, domain=domain, name=f"{name}/{operator}")
        node.outputs[0].name = f"{node.name}:0"
        if after is None:
            self._graph.append(node)
        else:
            self._graph.insert_after(after, node)
        return node.outputs[0]

    def _name_nodes(self) -> None:
        counts: dict[str, int] = {}
        for node in self._graph:
            # The last scope is the node itself.
            scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
            modules = [path for path in map(module_path, scopes) if path]
            stem = f"{modules[-1] if modules else ''}/{node.op_type}"
            counts[stem] = counts.get(stem, 0) + 1
            node.name = stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"
            node.meta["modules"] = modules
            if any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values()):
                origin = node.metadata_props.get("namespace", "").rpartition(": ")[2]
                place = f"the module '{modules[-1]}'" if modules else "the model or its loss"
                what = f"{place} cannot be exported, since {origin} becomes ONNX's {node.op_type}"
                raise error("unsupported", f"{what}, and Baton has no control flow")
            # It has paths and addresses, and equal models must give equal files.
            node.metadata_props.clear()
            for number, value in enumerate(node.outputs):
                value.name, value.shape = f"{node.name}:{number}", None
                value.metadata_props.clear()

    def _name_weights(self, names: Mapping[str, str]) -> None:
        """Tied weights become one."""
        values = list(self._graph.initializers.values())
        self._graph.initializers.clear()
        for number, value in enumerate(values):
            name = names.get(value.name, f"/constant_{number}")
            if name in self._graph.initializers:
                ir.convenience.replace_all_uses_with(value, self._graph.initializers[name])
                continue
            value.name = value.const_value.name = name
            value.metadata_props.clear()
            self._graph.register_initializer(value)

    def _track(self, name: str, first_value: Array, next_value: Any) -> None:
        """Makes a buffer take this value after each step."""
        if name not in self._graph.initializers:
            # The model writes it, and never reads it.
            tensor = ir.tensor(first_value, name=name)
            self._graph.register_initializer(ir.val(name, tensor.dtype, tensor.shape, const_value=tensor))
        buffer = self._graph.initializers[name]
        producer = next_value.producer()
        if buffer.dtype != ir.DataType.FLOAT:
            # Baton's statistics are floats, which count exactly up to 16 million.
            readers = buffer.uses()
            as_it_was = self._add("Cast", [buffer], name, None, to=int(buffer.dtype))
            self._graph.remove(as_it_was.producer())
            self._graph.insert_before(self._graph[0], as_it_was.producer())
            for reader, index in readers:
                reader.replace_input_with(index, as_it_was)
            buffer.const_value = ir.tensor(buffer.const_value.numpy().astype(np.float32), name=name)
            buffer.dtype = ir.DataType.FLOAT
            next_value = self._add("Cast", [next_value], f"{name}/next", producer, to=int(ir.DataType.FLOAT))
        # Track hands a tensor on. It takes the first that a step needs after all that the new value follows from.
        needed, order = self._needed_nodes(), list(self._graph)
        sources = set(_ancestors([next_value]))
        start = max((place for place, node in enumerate(order) if node in sources and node in needed), default=-1)
        carrier = next(node for node in order[start + 1 :] if node in needed and self._reads_data(node))
        index = next(
            index for index, value in enumerate(carrier.inputs) if value and self._reads_data(value.producer(), value)
        )
        tracked = self._add("baton.Track", [carrier.inputs[index], buffer, next_value], name, carrier)
        late = [node for node in order[order.index(carrier) :] if node in sources]
        self._graph.remove([*late, tracked.producer()])
        self._graph.insert_before(carrier, [*late, tracked.producer()])
        carrier.replace_input_with(index, tracked)
        self._model.opset_imports["baton"] = 1

    def _reads_data(self, node: Any, value: Any = None) -> bool:
        if node is None:
            return bool(value.is_graph_input())
        values = [one for earlier in _ancestors(node.outputs, ("Shape",)) for one in earlier.inputs if one]
        return any(one.is_graph_input() for one in values)

    def _needed_nodes(self) -> set[Any]:
        return set(_ancestors(self._graph.outputs))

    def _drop_unused(self) -> None:
        needed = self._needed_nodes()
        self._graph.remove([node for node in self._graph if node not in needed], safe=True)
        for name in [name for name, value in self._graph.initializers.items() if not value.uses()]:
            del self._graph.initializers[name]
        for value in [value for value in self._graph.inputs if not value.uses()]:
            self._graph.inputs.remove(value)
        left = {value.name for value in self._graph.inputs}
        self.inputs = {field: name for field, name in self.inputs.items() if name in left}
        for value in self._graph.inputs:
            value.metadata_props.clear()
            value.shape = ir.Shape([size if isinstance(size, int) else "batch" for size in value.shape])
        self._graph.metadata_props.clear()
        for node in self._graph:
            self.ends.update(dict.fromkeys(node.meta.get("modules", ()), node.name))

    def _find_statistics(self) -> set[str]:
        """The weights that training moves without a gradient."""
        values = []
        for node in self._graph:
            mark = node.attributes.pop(MOVES_STATISTICS, None)
            if mark is not None and mark.value == 1:
                values += node.inputs[3:5]
            if (node.domain, node.op_type) == ("baton", "Track"):
                values.append(node.inputs[1])
        return {value.name for value in values}

    def gives_logits(self, output: str) -> bool:
        """Whether no softmax or sigmoid follows its last weights. Baton's own losses would not apply another."""
        value = next(value for value in self._graph.outputs if value.name == self.outputs[output])
        return not any(node.op_type in _SQUASHING for node in _ancestors([value], (*_WEIGHTED, "Shape")))

    def move_weights_out(self, file: Path, trained: Collection[str], frozen: Collection[str]) -> None:
        """States the roles, and writes the weights beside the file. Those that change go into FILE.data."""
        roles = dict.fromkeys(frozen, "frozen") | dict.fromkeys(trained, "parameter")
        roles |= dict.fromkeys(self.statistics, "statistic")
        roles = {name: roles[name] for name in self.weights if name in roles}
        lines = ["version 1", *(f"{role} {name}" for name, role in roles.items())]
        self._model.metadata_props[_ROLES_KEY] = "\n".join(lines)
        for suffix, changes in ((".data", True), (".frozen", False)):
            values = [
                value
                for name, value in self._graph.initializers.items()
                if changes == (roles.get(name, "frozen") != "frozen")
            ]
            values = [value for value in values if value.const_value.size > 0]
            if not values:
                continue
            tensors = [value.const_value for value in values]
            moved = ir.external_data.convert_tensors_to_external(tensors, file.parent, file.name + suffix)
            for value, tensor in zip(values, moved, strict=True):
                value.const_value = tensor

    def free_first_axes(self) -> None:
        """Baton takes a first axis of fixed size for a fixed batch, but a loss may have the batch elsewhere."""
        for value in self._graph.inputs:
            value.shape = ir.Shape([size if axis > 0 else "rows" for axis, size in enumerate(value.shape)])

    def save(self, file: Path) -> None:
        ir.save(self._model, file)

    def turn_draws_off(self) -> None:
        """Each mask and each noise becomes its mean."""
        draws = [node for node in self._graph if node.op_type in ("Dropout", "AddNoise")]
        for node in draws:
            zero = ir.node("Constant", [], {"value": ir.tensor(np.float32(0))}, name=f"{node.name}/off")
            zero.outputs[0].name = f"{zero.name}:0"
            self._graph.insert_before(node, zero)
            node.replace_input_with(1, zero.outputs[0])


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _ancestors(values: Sequence[Any], stops: Collection[str] = ()) -> Iterator[Any]:
    """The nodes that these values follow from, short of those of the kinds in `stops`."""
    seen, waiting = set(), list(values)
    while waiting:
        value = waiting.pop()
        node = value.producer() if value else None
        if node is not None and node not in seen and node.op_type not in stops:
            seen.add(node)
            waiting += node.inputs
            yield node
