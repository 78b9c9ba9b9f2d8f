import sys

from goldref.cli import main

sys.exit(main())
