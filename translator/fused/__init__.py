"""What Paddle's fused ops mean, in `pd` ops. The legacy rules and the PIR importers both call these functions.

Each has the name and the arguments that its op has in Paddle 3. None is an op of the IR, so an exported program has the
plain ops, which Paddle runs on a CPU too.
"""
