#include "kernels/cpu/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace spool::testing {
namespace {

/// A folder that stands in for the root of the file system.
class CpuQuota : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }

  void write_version_1(const std::string& folder, int quota) const {
    write(folder + "/cpu.cfs_quota_us", std::to_string(quota));
    write(folder + "/cpu.cfs_period_us", "100000");
  }

  std::optional<std::int64_t> cores() const { return cpu::cores_in_quota(root_); }

 private:
  std::filesystem::path root_ = ::testing::TempDir() + "spool-cgroups-" + std::to_string(getpid());
};

TEST_F(CpuQuota, IsTheTightestOfTheGroupsAboveInVersion2) {
  write("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  write("proc/self/cgroup", "0::/jobs/job:7/step");
  write("sys/fs/cgroup/jobs/job:7/step/cpu.max", "max 100000");
  write("sys/fs/cgroup/jobs/other/cpu.max", "100000 100000");
  EXPECT_EQ(cores(), std::nullopt);
  write("sys/fs/cgroup/jobs/job:7/step/cpu.max", "800000 100000");
  EXPECT_EQ(cores(), 8);
  write("sys/fs/cgroup/jobs/cpu.max", "125000 50000");
  EXPECT_EQ(cores(), 3);
}

TEST_F(CpuQuota, FollowsTheCpuControllerInVersion1) {
  write("proc/self/mountinfo",
        "35 30 0:31 / /groups/cpuset rw - cgroup cgroup rw,cpuset\n"
        "36 30 0:32 / /groups/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct");
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/slurm/job\n0::/");
  write_version_1("groups/cpu,cpuacct/other", 100000);
  write_version_1("groups/cpu,cpuacct/slurm/job", -1);
  EXPECT_EQ(cores(), std::nullopt);
  write_version_1("groups/cpu,cpuacct/slurm", 400000);
  EXPECT_EQ(cores(), 4);
}

TEST_F(CpuQuota, IsFoundWhereAContainerMountsItsOwnGroup) {
  write("proc/self/mountinfo", R"(36 30 0:32 /docker/a\134x2db /cpu\040groups ro - cgroup cgroup rw,cpu)");
  write("proc/self/cgroup", R"(1:cpu:/docker/a\x2db/inner)");
  write_version_1("cpu groups", 600000);
  EXPECT_EQ(cores(), 6);
  write_version_1("cpu groups/inner", 50000);
  EXPECT_EQ(cores(), 1);
}

TEST_F(CpuQuota, IsReadFromTheUsualFolderWithoutProc) {
  EXPECT_EQ(cores(), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "200000 100000");
  EXPECT_EQ(cores(), 2);
}

}  // namespace
}  // namespace spool::testing
