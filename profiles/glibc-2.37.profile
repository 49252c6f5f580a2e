# From the debug information of this branch's loader; see docs/profiles.md.
name glibc-2.37
version 2.37
rseq_size 20

global.size 4336
global.nns 2560
global.load_lock 2568
global.load_write_lock 2608
global.load_tls_lock 2648
global.load_adds 2688
global.stack_flags 4192
global.tls_dtv_slotinfo_list 4208
global.stack_used 4264
global.stack_user 4280
global.stack_cache 4296
global.stack_cache_lock 4328
global.all_dirs 2728
global.initial_dtv 4240
global.namespace_stride 160

read_only.size 896
read_only.pagesize 24
read_only.minsigstacksize 32
read_only.clktck 64
read_only.fpu_control 88
read_only.hwcap 96
read_only.hwcap2 776
read_only.auxv 104
read_only.cpu_features 112
read_only.tls_static_size 672
read_only.tls_static_align 680
read_only.init_all_dirs 712
read_only.sysinfo_dso 720
read_only.sysinfo_map 728
read_only.vdso_clock_gettime 736
read_only.vdso_gettimeofday 744
read_only.vdso_time 752
read_only.vdso_getcpu 760
read_only.vdso_clock_getres 768
read_only.lookup_symbol_x 808
read_only.tls_get_addr_soft 848
read_only.libc_freeres 856
read_only.find_object 864
read_only.dlfcn_hook 872

link_map.size 1192
link_map.phdr 704
link_map.entry 712
link_map.phnum 720
link_map.nbuckets 780
link_map.gnu_buckets 800
link_map.gnu_chain_zero 808
link_map.type_bit 6560
link_map.ld_readonly_bit 6581
link_map.contiguous_bit 6579
link_map.map_start 880
link_map.map_end 888
link_map.tls_offset 1144
link_map.tls_modid 1152
link_map.tls_dtor_count 1160

thread.size 2368
thread.list 704
thread.tid 720
thread.robust_prev 728
thread.robust_head 736
thread.specific_1stblock 784
thread.specific 1296
thread.report_events 1553
thread.user_stack 1554
thread.stackblock 1680
thread.stackblock_size 1688
thread.guardsize 1696
thread.rseq_area 2336

cpu.size 480
cpu.features 20
cpu.preferred 308
cpu.isa_1 312
cpu.data_cache_size 336
cpu.shared_cache_size 344
cpu.non_temporal_threshold 352
cpu.rep_movsb_threshold 360
cpu.rep_movsb_stop_threshold 368
cpu.rep_stosb_threshold 376
cpu.level1_icache_size 384
cpu.leaves 9
cpu.tuning 37
cpu.preferred_bits Fast_Rep_String Fast_Copy_Backward Slow_BSF Fast_Unaligned_Load Prefer_PMINUB_for_stringop Fast_Unaligned_Copy I586 I686 Slow_SSE4_2 AVX_Fast_Unaligned_Load Prefer_No_VZEROUPPER Prefer_ERMS Prefer_No_AVX512 MathVec_Prefer_No_AVX512 Prefer_FSRM Avoid_Short_Distance_REP_MOVSB

strict_tunables 0
tunable glibc.rtld.nns size 0x1 0x10 0x4
tunable glibc.elision.skip_lock_after_retries int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.trim_threshold size 0x0 0xffffffffffffffff 0x0 MALLOC_TRIM_THRESHOLD_
tunable glibc.malloc.perturb int32 0x0 0xff 0x0 MALLOC_PERTURB_
tunable glibc.cpu.x86_shared_cache_size size 0x0 0xffffffffffffffff 0x0
tunable glibc.pthread.rseq int32 0x0 0x1 0x1
tunable glibc.mem.tagging int32 0x0 0xff 0x0
tunable glibc.elision.tries int32 0x0 0x7fffffff 0x3
tunable glibc.elision.enable int32 0x0 0x1 0x0
tunable glibc.malloc.hugetlb size 0x0 0xffffffffffffffff 0x0
tunable glibc.cpu.x86_rep_movsb_threshold size 0x1 0xffffffffffffffff 0x0
tunable glibc.malloc.mxfast size 0x0 0xffffffffffffffff 0x0
tunable glibc.rtld.dynamic_sort int32 0x1 0x2 0x2
tunable glibc.elision.skip_lock_busy int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.top_pad size 0x0 0xffffffffffffffff 0x20000 MALLOC_TOP_PAD_
tunable glibc.cpu.x86_rep_stosb_threshold size 0x1 0xffffffffffffffff 0x800
tunable glibc.cpu.x86_non_temporal_threshold size 0x0 0xffffffffffffffff 0x0
tunable glibc.cpu.x86_shstk string 0x0 0x0 0x0
tunable glibc.pthread.stack_cache_size size 0x0 0xffffffffffffffff 0x2800000
tunable glibc.gmon.minarcs int32 0x32 0x7fffffff 0x32
tunable glibc.cpu.hwcap_mask uint64 0x0 0xffffffffffffffff 0x6 LD_HWCAP_MASK
tunable glibc.malloc.mmap_max int32 0x0 0x7fffffff 0x0 MALLOC_MMAP_MAX_
tunable glibc.elision.skip_trylock_internal_abort int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.tcache_unsorted_limit size 0x0 0xffffffffffffffff 0x0
tunable glibc.cpu.x86_ibt string 0x0 0x0 0x0
tunable glibc.cpu.hwcaps string 0x0 0x0 0x0
tunable glibc.elision.skip_lock_internal_abort int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.arena_max size 0x1 0xffffffffffffffff 0x0 MALLOC_ARENA_MAX
tunable glibc.malloc.mmap_threshold size 0x0 0xffffffffffffffff 0x0 MALLOC_MMAP_THRESHOLD_
tunable glibc.cpu.x86_data_cache_size size 0x0 0xffffffffffffffff 0x0
tunable glibc.malloc.tcache_count size 0x0 0xffffffffffffffff 0x0
tunable glibc.malloc.arena_test size 0x1 0xffffffffffffffff 0x0 MALLOC_ARENA_TEST
tunable glibc.pthread.mutex_spin_count int32 0x0 0x7fff 0x64
tunable glibc.gmon.maxarcs int32 0x32 0x7fffffff 0x100000
tunable glibc.rtld.optional_static_tls size 0x0 0xffffffffffffffff 0x200
tunable glibc.malloc.tcache_max size 0x0 0xffffffffffffffff 0x0
tunable glibc.malloc.check int32 0x0 0x3 0x0 MALLOC_CHECK_
