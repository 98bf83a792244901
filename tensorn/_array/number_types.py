"""The public names of the dtypes. Each stands for its dtype, and can be called to make a scalar."""

from tensorn._core.arguments import number_type

bool = number_type("bool")
int8 = number_type("int8")
int16 = number_type("int16")
int32 = number_type("int32")
int64 = number_type("int64")
uint8 = number_type("uint8")
uint16 = number_type("uint16")
uint32 = number_type("uint32")
uint64 = number_type("uint64")
float16 = half = fp16 = number_type("float16")
float32 = number_type("float32")
float64 = number_type("float64")
complex64 = number_type("complex64")
complex128 = number_type("complex128")
