// Clean-up on Linux and Android.

extern global char __dso_handle;
int __cxa_atexit(Code function, global void *argument, global void *library);

// Has the function called when the program exits, or the library that holds this code is unloaded.
static void at_unload(Code function) { __cxa_atexit(function, NULL, &__dso_handle); }
