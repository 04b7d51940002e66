"""The channels of single instructions: operand-dependent timing, silent stores and computation simplification."""
