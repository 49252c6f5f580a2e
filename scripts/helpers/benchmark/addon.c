/* The least that Node takes for a native module. It adds nothing to its exports. */
void *napi_register_module_v1(void *environment, void *exports) { return exports; }
