import sys

from asrkit.cli import console

sys.exit(console())
