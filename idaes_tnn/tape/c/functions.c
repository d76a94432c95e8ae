/* The elementary functions with their first two derivatives, free of cancellation in the tails. */
#include <math.h>

#include "workspace.h"

static Jet sigmoid(double x)
{
    const double small = exp(-fabs(x)), upper = 1 / (1 + small), slope = small * upper * upper;
    /* This is tanh(|x| / 2). Near 0, 1 - small has lost its digits. */
    const double tilt = (small > 0.5 ? -expm1(-fabs(x)) : 1 - small) * upper;
    return x >= 0 ? (Jet){upper, slope, -slope * tilt} : (Jet){small * upper, slope, slope * tilt};
}

Jet tnn_function(Function function, double x)
{
    double y, slope;
    Jet inner;
    switch (function) {
    case EXP: y = exp(x); return (Jet){y, y, y};
    case LOG: slope = 1 / x; return (Jet){log(x), slope, -slope * slope};
    case SQRT: y = sqrt(x); return (Jet){y, 0.5 / y, -0.25 / (x * y)};
    case RECIPROCAL: y = 1 / x; return (Jet){y, -y * y, 2 * y * y * y};
    case SIN: y = sin(x); return (Jet){y, cos(x), -y};
    case COS: y = cos(x); return (Jet){y, -sin(x), -y};
    case TANH:
        y = tanh(x), slope = 4 * sigmoid(2 * x).slope;
        return (Jet){y, slope, -2 * y * slope};
    case SIGMOID: return sigmoid(x);
    case SOFTPLUS:
        inner = sigmoid(x);
        return (Jet){(x > 0 ? x : 0) + log1p(exp(-fabs(x))), inner.value, inner.slope};
    default: /* NORMAL_CDF. The constants are 1 / sqrt(2 pi) and 1 / sqrt(2). */
        slope = 0.39894228040143267794 * exp(-x * x / 2);
        return (Jet){erfc(-0.70710678118654752440 * x) / 2, slope, -x * slope};
    }
}
