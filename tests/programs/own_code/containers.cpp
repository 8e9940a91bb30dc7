// Leaks through containers of containers, so that the guilty line lies under many frames of the standard library.
// An argument makes it end by a signal.
#include <csignal>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace shop {

using History = std::map<std::string, std::vector<std::string>>;

struct Sessions {
    std::unordered_map<int, std::shared_ptr<History>> by_user;

    void remember(int user, const History &history) {
        by_user[user] = std::make_shared<History>(history); // guilty
    }
};

} // namespace shop

int main(int argc, char **) {
    const shop::History history{{"a key that is too long to be stored in place", {4, std::string(5000, 'x')}}};
    auto *sessions = new shop::Sessions;
    std::function<void(int)> serve = [&](int user) { sessions->remember(user, history); };
    for (int user = 0; user < 100; user++)
        serve(user);
    if (argc > 1)
        raise(SIGKILL);
    sessions = nullptr;
}
