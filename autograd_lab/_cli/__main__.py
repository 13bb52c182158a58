import sys

from autograd_lab._cli import main

sys.exit(main())
