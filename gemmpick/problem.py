"""The first release kept these names here. They are defined in `gemmpick.core`."""

from gemmpick.core.dtypes import *  # noqa: F403
from gemmpick.core.errors import *  # noqa: F403
from gemmpick.core.gpu import *  # noqa: F403
from gemmpick.core.instance import *  # noqa: F403
from gemmpick.core.key import *  # noqa: F403
from gemmpick.core.legality import *  # noqa: F403
from gemmpick.core.problem import *  # noqa: F403
from gemmpick.core.quantities import *  # noqa: F403
