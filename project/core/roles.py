"""What a class's arguments mean to a run. Any model or data module may declare `argument_roles`."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

from project.core.files import expand

# path:       a local file or folder; it is stored as an absolute path
# adjustable: may change when a run is continued; a model's other arguments may not
# fixed:      may not change then; a data module's other arguments may
# training:   belongs to training, or to the machine that trained, and is left out when a checkpoint is used
Role = Literal["path", "adjustable", "fixed", "training"]
Roles = Mapping[str, Sequence[Role]]


def arguments_with(role: Role, cls: type) -> set[str]:
    """The arguments that a class, or one of its bases, gives this role."""
    tables = [vars(base).get("argument_roles", {}) for base in cls.__mro__]
    names = {name for table in tables for name, roles in table.items() if role in roles}
    # `fixed = ("width",)` works too.
    listed = getattr(cls, role, ()) if role in ("adjustable", "fixed") else ()
    return names | set(listed if isinstance(listed, tuple | list) else ())


def with_absolute_paths(cls: type, arguments: dict[str, object]) -> dict[str, object]:
    """So that what is stored works from any folder."""
    paths = {name: arguments.get(name) for name in arguments_with("path", cls)}
    local = {
        name: path for name, path in paths.items() if isinstance(path, str) and path and "://" not in path
    }
    return arguments | {name: os.path.abspath(expand(path)) for name, path in local.items()}
