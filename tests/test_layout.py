import re
from collections import Counter

from tests.conftest import ROOT


def test_no_two_classes_share_a_name():
    source = "\n".join(path.read_text(encoding="utf-8") for path in ROOT.glob("gemmpick/**/*.py"))
    names = Counter(re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
