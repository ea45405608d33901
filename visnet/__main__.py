import sys

from visnet.cli import main

sys.exit(main())
