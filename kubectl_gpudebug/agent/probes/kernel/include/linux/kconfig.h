/* BCC's prelude expects a kernel source tree. The probes read no kernel structure, so this tree stands in for one
 * and the node needs no headers. This file declares what the prelude uses; the other files only have to exist. */
#pragma once

#define CONFIG_BPF_SYSCALL 1
#define LINUX_VERSION_CODE KERNEL_VERSION(5, 15, 0)
#define KERNEL_VERSION(major, minor, patch) (((major) << 16) + ((minor) << 8) + (patch))
#define PAGE_SIZE 4096
#define NULL ((void *)0)
#define true 1
#define false 0
#define __user
#define __always_inline inline __attribute__((always_inline))
#define __aligned_u64 __u64 __attribute__((aligned(8)))

typedef _Bool bool;
typedef unsigned char u8, __u8;
typedef unsigned short u16, __u16, __be16, __le16, __sum16;
typedef unsigned int u32, __u32, __be32, __le32, __wsum;
typedef unsigned long long u64, __u64, __be64, __le64;
typedef signed char s8, __s8;
typedef short s16, __s16;
typedef int s32, __s32;
typedef long long s64, __s64;
typedef unsigned long size_t, uintptr_t;
