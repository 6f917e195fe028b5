# Turns the ```cpp blocks of Markdown files into one C++ file, which `make test` compiles. A block that defines a
# function or a type at its left margin stands by itself; any other is the body of a function.
BEGIN {
  print "#include <iostream>\n#include \"daylight.hpp\""
  print "#include \"data/dataset.hpp\"\n#include \"data/safetensors.hpp\"\nusing namespace dl;"
}

/^```cpp$/ { inside = 1; defines = 0; code = "#line " FNR + 1 " \"" FILENAME "\"\n"; next }

inside && /^```$/ {
  inside = 0
  print (defines ? "namespace example" ++count : "void example" ++count "()") " {\n" code "}"
}

inside && /^#include/ { print; $0 = "" }
inside && /^(struct|class|template) |^[A-Za-z:<>]+ [a-z_0-9]+\(.*\) \{/ { defines = 1 }
inside { code = code $0 "\n" }
