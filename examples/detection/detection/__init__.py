"""The models and data of detection. Everything else is the library's, which is imported as `project`."""

from typing import TYPE_CHECKING

import project

project.register(__name__)

if TYPE_CHECKING:
    from project import Predictor as Predictor
    from project import fit as fit
    from project import sweep as sweep
else:
    __getattr__ = project.__getattr__  # torch is imported only once one of these is used
