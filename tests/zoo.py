"""One zoo of small imported models, for every interpreter to pass.

``ZOO[name]()`` gives a cached ``Entry``. ``zoo_more.MORE`` maps further names to functions that
return the same pair, ``(surrogate, original)``.
"""
