"""The texts of the gates and fixtures. All are model-written, and none comes from a training set."""

from itertools import product
from pathlib import Path

import vpack

# Each pool is what one pinyin input could mean. They include an empty context, a pool of one, a candidate that
# starts another, rare characters that fall back to bytes, and boundaries that a candidate may retokenize.
_POOLS = {
    ("我每天坐地铁去", "gongsi"): "公司 公私 攻丝",
    ("这道题要用哪个", "gongshi"): "公式 攻势 公示 工事 共事",
    ("明天上午我们开", "huiyi"): "会议 回忆 会意 会",
    ("请大家", "zhuyi"): "注意 主意 主义 逐一 助益",
    ("每个公民都有受教育的", "quanli"): "权利 权力 全力 拳理",
    ("对不起，我现在没有", "shijian"): "时间 事件 实践 世间 始建",
    ("天气太冷了，多穿点", "yifu"): "衣服 依附 一幅 义父 衣服吧",
    ("他一边喝茶一边看", "baozhi"): "报纸 保值 包制",
    ("经过几个月的治疗，她的病已经", "zhiyu"): "治愈 至于 置于 智育",
    ("我们下次", "zaijian"): "再见 在建 再建 再",
    ("这个问题我也不", "zhidao"): "知道 直到 指导 制导 之道",
    ("周末想去西安吃", "jiaozi"): "𰻞𰻞面 饺子 脚趾 角质",
    ("新买的iPhone 16该", "chongdian"): "充电 重点 宠店",
    ("谢谢你的", "bz"): "帮助",
    ("生日快乐🎂祝你身体", "jiank"): "健康 建康 见康",
    ("", "nihao"): "你好 拟好 您好 你好吗",
}

_PROMPTS = ("今天天气", "我想去", "明天下午我们", "谢谢你", "请问这附近有", "这部电影", "他昨天在", "如果你有时间，")

# Where two tokenizers most often disagree: width, variants, combining marks, bytes, spaces and control names.
_EDGE_CASES = (
    *(
        "",
        " ",
        "  两个空格  ",
        "\u3000全角空格",
        "不换行\u00a0空格",
        "制表\t符",
        "第一行\n第二行",
        "回车\r\n换行",
        "\n",
    ),
    *(
        "<CTX>",
        "<READ>ni hao<OUT>",
        "<s></s><unk><pad>",
        "<0x41>",
        "下划\u2581块",
        "零宽\u200b空格",
        "\ufeff开头",
        "\ufffd",
    ),
    *("繁體與简体", "𰻞𰻞面", "𠮷祥", "龘靐齉", "〇一二", "\uf900\u8c48", "⼀⼆", "葛\U000e0100", "ㄅㄆㄇ"),
    *("nǐ hǎo", "ni\u030c ha\u030co", "lǜ", "ＡＢＣ１２３", "3.14159", "2026年10月1日", "￥99.50", "①②③", "℃㎡"),
    *("“引号”‘单引号’", "《书名》", "……——", "？！?!", 'a"b\\c', "https://example.com/路径?q=1"),
    *("😀", "👍🏽", "👨\u200d👩\u200d👧", "🇨🇳", "❤\ufe0f", "ひらがなカタカナ", "한국어", "น้ำแข็ง", "مرحبا", "Привет"),
)
_TEMPLATES = ("{}", "我说{}", "{}是什么意思？", " {} 好")


def read_texts() -> vpack.FixtureTexts:
    passages = tuple(vpack.read_text(Path(__file__).with_name("passages.txt")).splitlines())
    readings = tuple(vpack.read_text(Path(__file__).with_name("readings.txt")).split())
    pools = tuple(vpack.Pool(context, tuple(texts.split()), reading) for (context, reading), texts in _POOLS.items())
    rows = [
        *(template.format(text) for text, template in product(_EDGE_CASES, _TEMPLATES)),
        *(pool.context + candidate for pool in pools for candidate in ("", *pool.candidates)),
        *passages,
    ]
    return vpack.FixtureTexts(
        tokenization=tuple(dict.fromkeys(rows)),
        scoring=pools,
        prompts=_PROMPTS,
        quality=passages,
        calibration_readings=readings,
    )
