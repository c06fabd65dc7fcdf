def require_overlap(*a):
    pass


def require_gravity(*a):
    pass


def require_fit(*a):
    pass
