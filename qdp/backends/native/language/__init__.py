"""The part of Python that the CPU kernels are written in, and its translation to LLVM's code.

A kernel's source is *run* once, when it is compiled. What is known by then, such as a constant or a
tuple, is an ordinary Python object. What is known only when the kernel runs is a `Value`, a
`Pointer` or a `Record`, whose operators emit instructions. There are three kinds of function:

    @routine   becomes a native function, one for each combination of argument types
    @inlined   is pasted into its caller, so constants stay constants and vectors stay in registers
    unmarked   is called as it is. Its loops are unrolled, and it cannot branch on a Value

In the first two, a loop over a `range` is a native loop, and one over a tuple is unrolled. A
variable keeps its type through a native loop. Anything else is a `TranslationError`.
"""
