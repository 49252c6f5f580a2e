# From the debug information of this build; see docs/profiles.md.
name debian-12
version 2.36
made_from 6f268ff546c56d7f14e9501a55698cc2d0ab4732
rseq_size 20

global.size 4520
global.nns 2688
global.load_lock 2696
global.load_write_lock 2744
global.load_tls_lock 2792
global.load_adds 2840
global.stack_flags 4376
global.tls_dtv_slotinfo_list 4392
global.stack_used 4448
global.stack_user 4464
global.stack_cache 4480
global.stack_cache_lock 4512
global.all_dirs 2880
global.initial_dtv 4424
global.namespace_stride 168

read_only.size 672
read_only.pagesize 24
read_only.minsigstacksize 32
read_only.clktck 64
read_only.hwcap 96
read_only.hwcap2 552
read_only.auxv 104
read_only.cpu_features 112
read_only.tls_static_size 464
read_only.tls_static_align 472
read_only.init_all_dirs 504
read_only.sysinfo_dso 512
read_only.sysinfo_map 520
read_only.vdso_clock_gettime 528
read_only.vdso_gettimeofday 536
read_only.vdso_clock_getres 544
read_only.lookup_symbol_x 584
read_only.tls_get_addr_soft 624
read_only.libc_freeres 632
read_only.find_object 640
read_only.dlfcn_hook 648

link_map.size 1232
link_map.real 40
link_map.ns 48
link_map.libname 56
link_map.info 64
link_map.phdr 752
link_map.entry 760
link_map.phnum 768
link_map.nbuckets 828
link_map.gnu_buckets 848
link_map.gnu_chain_zero 856
link_map.type_bit 6944
link_map.ld_readonly_bit 6965
link_map.contiguous_bit 6963
link_map.map_start 920
link_map.map_end 928
link_map.tls_offset 1184
link_map.tls_modid 1192
link_map.tls_dtor_count 1200
link_map.info_gnu_hash 744

thread.size 1856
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
thread.rseq_area 1824

cpu.size 16
cpu.midr_el1 0
cpu.zva_size 8
cpu.bti 12
cpu.mte_state 13
cpu.sve 14
cpu.mops 15
cpu.tuning 36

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
tunable glibc.malloc.hugetlb size 0x0 0xffffffffffffffff 0x0
tunable glibc.malloc.mxfast size 0x0 0xffffffffffffffff 0x0
tunable glibc.rtld.dynamic_sort int32 0x1 0x2 0x2
tunable glibc.elision.skip_lock_busy int32 0x0 0x7fffffff 0x3
tunable glibc.malloc.top_pad size 0x0 0xffffffffffffffff 0x0 MALLOC_TOP_PAD_
tunable glibc.pthread.stack_cache_size size 0x0 0xffffffffffffffff 0x2800000
tunable glibc.gmon.minarcs int32 0x32 0x7fffffff 0x32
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
tunable glibc.gmon.maxarcs int32 0x32 0x7fffffff 0x100000
tunable glibc.rtld.optional_static_tls size 0x0 0xffffffffffffffff 0x200
tunable glibc.malloc.tcache_max size 0x0 0xffffffffffffffff 0x0
tunable glibc.malloc.check int32 0x0 0x3 0x0 MALLOC_CHECK_
