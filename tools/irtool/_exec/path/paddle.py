"""What `import paddle` finds under `irtool exec`. It puts the stand-in in its own place."""

from irtool._exec.stand_in import install

if __name__ == "paddle":
    install()
