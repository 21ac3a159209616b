// The index space of a kernel that works on boxes (multidimensional tiles): a register-tiled
// stencil or a tiled transpose.

// Along one axis, the launch covers `begin` to `end`, and its whole boxes cover `from` to `to`.
template <class I> struct Axis { I begin, end, from, to; };

template <class I, int RANK> struct Point { I at[RANK]; };
