// Standard containers, some lost and some held.
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace app {

struct Store {
    std::vector<std::string> names;
    std::map<int, std::string> ordered;
    std::unordered_map<std::string, std::list<int>> hashed;
    std::deque<std::unique_ptr<std::string[]>> arrays;
};

struct Peer {
    std::shared_ptr<Peer> other;
};

__attribute__((noipa)) Store *fill(int count) {
    auto store = new Store;
    for (int index = 0; index < count; index++) {
        std::string name(20 + index, 'x');
        store->names.push_back(name);
        store->ordered[index] = name;
        store->hashed[name].assign(3, index);
        store->arrays.emplace_back(new std::string[2]{name, name});
    }
    return store;
}

__attribute__((noipa)) void tie() {
    auto one = std::make_shared<Peer>();
    one->other = std::make_shared<Peer>();
    one->other->other = one;
}

} // namespace app

app::Store *volatile held;

int main() {
    held = app::fill(50);
    delete app::fill(40);
    app::fill(30);
    app::tie();
}
