"""The parallel settings to check under: the caller's, else the net's, else the context's."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from ._cells import get_stage, import_mindspore, is_cell_sharded, list_cells

GRAPH_PARALLEL_MODES = ("semi_auto_parallel", "auto_parallel")
_LAYOUT_FIELDS = ("device_matrix", "tensor_map", "interleaved_parallel", "alias_name")


@dataclass(frozen=True)
class Settings:
    devices: int | None
    stages: int
    target: str
    # What a dump lacks, in the form of its line `# Context:`.
    context: dict[str, Any]

    @property
    def splits_graph(self) -> bool:
        return self.context["parallel_mode"] in GRAPH_PARALLEL_MODES

    @property
    def has_input_strategy(self) -> bool:
        """Whether a `dataset_strategy` says how each input is shared out."""
        return not isinstance(self.context["dataset_strategy"], str)


def find_wrapper(net: Any) -> Any:
    """The `AutoParallel` cell, whose settings replace the context's, or None."""
    return next((c for _, c in list_cells(net) if type(c).__name__ == "AutoParallel"), None)


def get_target(device: str) -> str:
    release = ".".join(import_mindspore().__version__.split(".")[:2])
    return f"mindspore{'-gpu' if device == 'GPU' else ''}@{release}"


def read_stages(net: Any) -> int:
    """The number of stages that the script has set."""
    wrapper = find_wrapper(net)
    if wrapper is not None:
        return int(wrapper._pipeline_stages)
    return int(import_mindspore().get_auto_parallel_context("pipeline_stages"))


def read_settings(
    net: Any, devices: int | None, stages: int | None, target: str | None, mode_is_final: bool
) -> Settings:
    """Unless `mode_is_final`, a net without a parallel mode is checked as if it had one."""
    ms = import_mindspore()
    for name, count in (("devices", devices), ("stages", stages)):
        if count is not None and operator.index(count) < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    cells = [cell for _, cell in list_cells(net)]
    wrapper = find_wrapper(net)
    context = _read_context() if wrapper is None else _read_wrapper(wrapper)
    if context["parallel_mode"] == "stand_alone" and not mode_is_final:
        context |= {"parallel_mode": "semi_auto_parallel", "dataset_strategy": "full_batch"}
        # Its default says nothing of a job that has not been set up.
        context["pipeline_interleave"] = context["pipeline_interleave"] or None
    if any(map(is_cell_sharded, cells)):
        context |= {"search_mode": "sharding_propagation", "parameter_plan": _read_plan(cells)}
    if not isinstance(data := context["dataset_strategy"], str):
        context["dataset_strategy"] = list(map(_spell_strategy, data)) or "full_batch"

    if devices is None:
        known = (
            ms.get_auto_parallel_context("device_num") if wrapper is None else wrapper._device_num
        )
        known = max(known, ms.communication.get_group_size())
        devices = known if known > 1 else None
    if context["parallel_mode"] not in GRAPH_PARALLEL_MODES:
        stages = 1
    elif stages is None:
        stages = read_stages(net)
        if stages == 1:
            stages = 1 + max((get_stage(cell) or 0 for cell in cells), default=0)
    device = ms.context._context()._context_handle.get_param(
        ms._c_expression.ms_ctx_param.device_target
    )
    return Settings(
        devices=devices and int(devices),
        stages=int(stages),
        target=target or get_target(device),
        context={key: value for key, value in context.items() if value not in (None, "")},
    )


def _read_context() -> dict[str, Any]:
    get = import_mindspore().get_auto_parallel_context
    keys = "parallel_mode search_mode dataset_strategy pipeline_interleave pipeline_scheduler"
    context = {key: get(key) for key in [*keys.split(), "strategy_ckpt_load_file"]}
    if get("sharding_propagation"):
        context["search_mode"] = "sharding_propagation"
    if get("enable_parallel_optimizer"):
        context["optimizer_weight_shard_size"] = get("optimizer_weight_shard_size")
    return context


def _read_wrapper(wrapper: Any) -> dict[str, Any]:
    searches = wrapper._parallel_mode != "semi_auto"
    context = {
        "parallel_mode": "auto_parallel" if searches else "semi_auto_parallel",
        "search_mode": wrapper._parallel_mode if searches else None,
        "dataset_strategy": wrapper._dataset_strategy_config,
        "pipeline_interleave": wrapper._pipeline_interleave,
        "pipeline_scheduler": wrapper._pipeline_scheduler,
        "strategy_ckpt_load_file": wrapper._load_strategy_file_path
        or wrapper._load_operator_strategy_file,
    }
    if wrapper._enable_parallel_optimizer:
        context["optimizer_weight_shard_size"] = wrapper._optimizer_weight_shard_size
    return context


def _spell_strategy(entry: Any) -> object:
    if not hasattr(entry, "to_dict"):
        return list(entry)
    return {key: value for key, value in entry.to_dict().items() if key in _LAYOUT_FIELDS}


def _read_plan(cells: list[Any]) -> dict[str, object]:
    """`Cell.shard` leaves its `parameter_plan` on the parameters."""
    plan: dict[str, object] = {}
    for cell in cells:
        for parameter in cell.get_parameters(expand=False):
            info = parameter.param_info
            if info.device_matrix:
                plan[parameter.name] = {key: getattr(info, key) for key in _LAYOUT_FIELDS}
            elif info.param_strategy:
                plan[parameter.name] = list(info.param_strategy)
    return plan
