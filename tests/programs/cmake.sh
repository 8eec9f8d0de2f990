# needs: cmake ninja-build g++
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.18)
project(demo CXX)
find_package(Threads REQUIRED)
add_library(answer SHARED answer.cpp)
add_executable(demo main.cpp)
target_link_libraries(demo answer Threads::Threads)
enable_testing()
add_test(runs demo)
install(TARGETS demo answer)
END
echo 'int answer() { return 41; }' >answer.cpp
printf '#include <cstdio>\n#include <future>\nint answer(); int main() { printf("%%d", std::async(answer).get()); }' >main.cpp
cmake -G Ninja -B build
ninja -C build
ctest --test-dir build
sed -i s/41/42/ answer.cpp
ninja -C build
prints 42 build/demo
prints 'ninja: no work to do.' env -C build ninja
cmake --install build --prefix installed
