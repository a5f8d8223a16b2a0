"""`python -m cassikit`, which launchers such as torchrun need."""

from cassikit.cli.app import main

main()
