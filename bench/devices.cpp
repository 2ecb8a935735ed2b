// Lists the back ends, for `./dev doctor`.

#include <spool/device.h>

#include <iostream>

int main() {
  for (const spool::Device device : {spool::Device::cpu(), spool::Device::cuda()}) {
    std::cout << device << ": " << describe(device) << '\n';
  }
}
