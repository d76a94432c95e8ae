"""What the project assumes of Keras beyond its public interface."""

import re

# A ``.keras`` file names some of Keras's parts by their private modules, under ``keras.src``.
CLASS_MODULES = re.compile(
    r"builtins|keras|keras(\.src)?\.(activations|constraints|dtype_policies|initializers|layers"
    r"|losses|metrics|models|ops|(backend\.torch\.)?optimizers|regularizers)(\.\w+)*"
)
FUNCTION_MODULES = re.compile(r"builtins|keras(\.src)?\.(activations|losses|metrics|ops)(\.\w+)*")
