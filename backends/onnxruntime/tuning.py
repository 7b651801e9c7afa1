def tune(program):
    pass
