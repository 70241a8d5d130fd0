"""The public surface as plain data, read from whichever version of the package is imported."""

import inspect
import pkgutil
import re

import yaml

from tests.run import cli

EXPORTING = ["project", *(f"project.{name}" for name in ("models", "data", "callbacks", "nets", "optim"))]
# What docs/architecture.md and docs/reference/hooks.md name beside the exports.
MEMBERS = {
    "project.cli": "main",
    "project.core.errors": "require complain",
    "project.spec": "BLANK Batch Blueprint DataSpec InputSpec LabelKind height_and_width",
    "project.Predictor": "__call__ stream classes",
    "project.models.Task": "build step metrics monitor loss_names infer rows drawn_by example_input "
    "free_axes adjustable load_from_checkpoint frozen_encoder uses_every_weight spec_for as_batch "
    "class_layer argument_roles",
    "project.models.Objective": "loss metrics rows",
    "project.data.DataModule": "read read_inputs make_spec load target collate probe inspect cache_jobs "
    "write_demo fixed load_batch augment_batch embed write_input argument_roles",
    "project.data.Source": "recognises read read_inputs open identity",
    "project.data.Index": "of rows name path unlabelled",
    "project.data.DenseSource": "read load_input load_mask describe_input downsample",
    "project.callbacks.Schedule": "rate",
    "project.callbacks.Pictures": "draw publish",
}
COMMANDS = ["fit", "validate", "test", "predict", "export", "check", "benchmark"]
COMMANDS += ["sweep", "compare", "lr_find", "new"]


def public_names():
    exported = [f"{package}.{name}" for package in EXPORTING for name in dir(pkgutil.resolve_name(package))]
    return exported + [f"{owner}.{name}" for owner, names in MEMBERS.items() for name in names.split()]


def arguments(name):
    """Those that can be given by place, in order; and the default of all that can be given by name."""
    found = pkgutil.resolve_name(name)
    if inspect.isclass(found) and found.__module__.startswith("project."):
        ours = [base for base in found.__mro__ if base.__module__.startswith("project.")]
        functions = [vars(base)["__init__"] for base in ours if "__init__" in vars(base)]
    else:
        functions = [found] if inspect.isfunction(found) or inspect.ismethod(found) else []
    signatures = []
    for function in functions:  # up the bases, as long as further keywords are passed on
        signatures.append([p for p in inspect.signature(function).parameters.values() if p.name != "self"])
        if not any(p.kind == p.VAR_KEYWORD for p in signatures[-1]):
            break
    named = [p for own in signatures[::-1] for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return {
        "order": [p.name for own in signatures[:1] for p in own if p.kind == p.POSITIONAL_OR_KEYWORD],
        "defaults": {p.name: _default(p) for p in named},
    }


def _default(parameter):
    if parameter.default is parameter.empty:
        return "required"
    if type(parameter.default) is int:  # 0 and 0.0 are one default
        return repr(float(parameter.default))
    return getattr(parameter.default, "__name__", None) or repr(parameter.default)


def flags(command):
    return sorted(set(re.findall(r"(?:^  |, )(--?[a-z_]+)", cli(f"{command} --help").out, re.MULTILINE)))


def config_keys(name):
    """A bundled config's keys and values. An overlay is laid over `image`."""
    base = "--config image" if name.startswith(("trainer/", "schedules/")) else ""
    out = cli(f"fit {base} --config {name} --print_config").out
    return flatten(yaml.safe_load(out[out.index("run_dir:") :]))


def flatten(value, key=""):
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {key.removeprefix(".").replace(".init_args", ""): value}
    return {
        path: leaf for name, item in value.items() for path, leaf in flatten(item, f"{key}.{name}").items()
    }
