"""The toolbox, which declares functions as tools and runs the calls that a verdict released.

Its libraries are the extra `toolbox`. `parameters`, through which all of them are reached, is
imported lazily, so this package imports without them.
"""
