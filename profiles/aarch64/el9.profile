# From the debug information of this build; see docs/profiles.md.
name el9
version 2.34
made_from dfa012e581ec0a44c510d251ec83124dce930d99
rseq_size 20

global.size 4360
global.nns 2560
global.load_lock 2568
global.load_write_lock 2616
global.load_tls_lock 2664
global.load_adds 2712
global.stack_flags 4216
global.tls_dtv_slotinfo_list 4232
global.stack_used 4288
global.stack_user 4304
global.stack_cache 4320
global.stack_cache_lock 4352
global.all_dirs 2752
global.initial_dtv 4264
global.namespace_stride 160

read_only.size 688
read_only.pagesize 24
read_only.minsigstacksize 32
read_only.clktck 64
read_only.hwcap 96
read_only.hwcap2 576
read_only.auxv 104
read_only.cpu_features 112
read_only.tls_static_size 472
read_only.tls_static_align 480
read_only.init_all_dirs 528
read_only.sysinfo_dso 536
read_only.sysinfo_map 544
read_only.vdso_clock_gettime 552
read_only.vdso_gettimeofday 560
read_only.vdso_clock_getres 568
read_only.lookup_symbol_x 608
read_only.tls_get_addr_soft 648
read_only.dlfcn_hook 664

link_map.size 1200
link_map.real 40
link_map.ns 48
link_map.libname 56
link_map.info 64
link_map.phdr 728
link_map.entry 736
link_map.phnum 744
link_map.nbuckets 804
link_map.gnu_buckets 824
link_map.gnu_chain_zero 832
link_map.type_bit 6752
link_map.ld_readonly_bit 6773
link_map.contiguous_bit 6770
link_map.map_start 896
link_map.map_end 904
link_map.tls_offset 1152
link_map.tls_modid 1160
link_map.tls_dtor_count 1168
link_map.info_gnu_hash 720

thread.size 1984
thread.list 192
thread.tid 208
thread.robust_prev 216
thread.robust_head 224
thread.specific_1stblock 272
thread.specific 784
thread.report_events 1041
thread.user_stack 1042
thread.stackblock 1168
thread.stackblock_size 1176
thread.guardsize 1184
thread.rseq_area 1952

cpu.size 16
cpu.midr_el1 0
cpu.zva_size 8
cpu.bti 12
cpu.mte_state 13
cpu.sve 14
cpu.tuning 34

strict_tunables 0
tunable glibc.rtld.nns size 0x1 0x10 0x4
tunable glibc.elision.skip_lock_after_retries int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.trim_threshold size 0x0 0xffffffffffffffff 0x0 MALLOC_TRIM_THRESHOLD_
tunable glibc.malloc.perturb int32 0x0 0xff 0x0 MALLOC_PERTURB_
tunable glibc.pthread.rseq int32 0x0 0x1 0x1
tunable glibc.cpu.name string 0x0 0x0 0x0
tunable glibc.mem.tagging int32 0x0 0xff 0x0
tunable glibc.elision.tries int32 0x0 0x7fffffff 0x3
tunable glibc.elision.enable int32 0x0 0x1 0x0
tunable glibc.malloc.mxfast size 0x0 0xffffffffffffffff 0x0
tunable glibc.rtld.dynamic_sort int32 0x1 0x2 0x2
tunable glibc.elision.skip_lock_busy int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.top_pad size 0x0 0xffffffffffffffff 0x0 MALLOC_TOP_PAD_
tunable glibc.pthread.stack_cache_size size 0x0 0xffffffffffffffff 0x2800000
tunable glibc.cpu.hwcap_mask uint64 0x0 0xffffffffffffffff 0x100 LD_HWCAP_MASK
tunable glibc.malloc.mmap_max int32 0x0 0x7fffffff 0x0 MALLOC_MMAP_MAX_
tunable glibc.elision.skip_trylock_internal_abort int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.tcache_unsorted_limit size 0x0 0xffffffffffffffff 0x0
tunable glibc.elision.skip_lock_internal_abort int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.arena_max size 0x1 0xffffffffffffffff 0x0 MALLOC_ARENA_MAX
tunable glibc.malloc.mmap_threshold size 0x0 0xffffffffffffffff 0x0 MALLOC_MMAP_THRESHOLD_
tunable glibc.malloc.tcache_count size 0x0 0xffffffffffffffff 0x0
tunable glibc.malloc.arena_test size 0x1 0xffffffffffffffff 0x0 MALLOC_ARENA_TEST
tunable glibc.pthread.mutex_spin_count int32 0x0 0x7fff 0x64
tunable glibc.rtld.optional_static_tls size 0x0 0xffffffffffffffff 0x200
tunable glibc.malloc.tcache_max size 0x0 0xffffffffffffffff 0x0
tunable glibc.malloc.check int32 0x0 0x3 0x0 MALLOC_CHECK_
tunable glibc.gmon.minarcs int32 0x32 0x7fffffff 0x32
tunable glibc.gmon.maxarcs int32 0x32 0x7fffffff 0x100000
