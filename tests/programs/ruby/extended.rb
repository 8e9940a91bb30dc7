require "./extension"

def inner = Extension.keep_deep(Integer(ARGV[0]))
def outer = Extension.call_back { inner }

outer
Extension.keep_unlocked
