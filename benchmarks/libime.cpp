// libime's half of conversion.py. For each line of pinyin, it prints the five best texts for all of it, with tabs.
#include <libime/core/languagemodel.h>
#include <libime/core/userlanguagemodel.h>
#include <libime/pinyin/pinyincontext.h>
#include <libime/pinyin/pinyindictionary.h>
#include <libime/pinyin/pinyinime.h>

#include <iostream>

int main() {
    using namespace libime;
    auto model = DefaultLanguageModelResolver::instance().languageModelFileForLanguage("zh_CN");
    PinyinIME ime(std::make_unique<PinyinDictionary>(), std::make_unique<UserLanguageModel>(model));
    ime.dict()->load(PinyinDictionary::SystemDict, "/usr/share/libime/sc.dict", PinyinDictFormat::Binary);
    ime.setNBest(5);
    for (std::string line; std::getline(std::cin, line);) {
        PinyinContext context(&ime);
        context.type(line);
        int shown = 0;
        for (const auto &candidate : context.candidates()) {
            if (candidate.sentence().back()->to()->index() == line.size() && shown++ < 5) {
                std::cout << candidate.toString() << '\t';
            }
        }
        std::cout << std::endl;
    }
}
