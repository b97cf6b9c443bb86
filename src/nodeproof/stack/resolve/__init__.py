"""From the packages, image and binaries of a stack to the builds that have to run. No machine is involved yet."""
