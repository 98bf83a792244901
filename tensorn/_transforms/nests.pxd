# Declarations with which nests.py is compiled.
cpdef list leaves(object nest, list found=*)
cpdef object mapped(object f, object nest)
cpdef list aligned(object nest, object other, str what, tuple start=*)
