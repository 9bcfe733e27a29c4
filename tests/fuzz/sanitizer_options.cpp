// Defaults, which UBSAN_OPTIONS overrides. With halt_on_error=0, one run lists every place with undefined behaviour.
extern "C" const char* __ubsan_default_options() { return "halt_on_error=1:print_stacktrace=1"; }
