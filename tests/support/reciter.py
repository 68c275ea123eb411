"""A stand-in for a model that knows some sentences by heart, and what people type for them in many scripts."""

import unicodedata
from types import SimpleNamespace

import numpy as np

from vpack.graphs.engine import Advanced, Engine, Snapshot

# Model-written. Each row has a sentence, what was typed of it, and the word that must be suggested first.
MARKS = [
    *(("Tôi yêu Việt Nam.", f"Tôi yêu {typed}", "Việt") for typed in ("Viê", "Viêt", "Viẹ", "viet", "Vie\u0302")),
    ("Cho tôi nước và đường.", "Cho tôi nươc", "nước"),
    ("Cho tôi nước và đường.", "Cho tôi nước và duo", "đường"),
    ("Wir fahren nach Zürich.", "Wir fahren nach zur", "Zürich"),
    *(("Die Straße ist lang.", f"Die {typed}", "Straße") for typed in ("Stras", "Strass", "Straß")),
    ("Elle a déjà vu l'école de sa sœur.", "Elle a dej", "déjà"),
    ("Elle a déjà vu l'école de sa sœur.", "Elle a déjà vu léc", "l'école"),
    ("Elle a déjà vu l'école de sa sœur.", "Elle a déjà vu l’ec", "l’école"),
    ("Elle a déjà vu l'école de sa sœur.", "Elle a déjà vu l'école de sa soe", "sœur"),
    ("Jadę do Łodzi.", "Jadę do lod", "Łodzi"),
    ("Jeg bor i København.", "Jeg bor i Kobe", "København"),
    ("we don't know.", "we dont", "don't"),
    ("Ο κόσμος είναι μικρός.", "Ο κός", "κόσμος"),
    ("Ο κόσμος είναι μικρός.", "Ο κοσμοσ", "κόσμος"),
    ("Я пам'ятаю цей ґанок.", "Я памʼя", "памʼятаю"),
    ("Я пам'ятаю цей ґанок.", "Я памя", "пам'ятаю"),
    ("Я пам'ятаю цей ґанок.", "Я пам'ятаю цей ган", "ґанок"),
    ("אמרתי שָׁלוֹם לכולם.", "אמרתי שלומ", unicodedata.normalize("NFC", "שָׁלוֹם")),
    ("من می\u200cخواهم بروم.", "من میخو", "می\u200cخواهم"),
    ("मुझे ज़रूरी किताब दो.", "मुझे जरू", "ज़रूरी"),
    ("Yarın İstanbul ve Isparta var.", "Yarın ist", "İstanbul"),
    ("Yarın İstanbul ve Isparta var.", "Yarın Ist", "İstanbul"),
    ("Yarın İstanbul ve Isparta var.", "Yarın İstanbul ve ısp", "Isparta"),
    ("Bu ışık çok iyi.", "Bu isi", "ışık"),
    *(("La meva col·lecció.", f"La meva {typed}", "col·lecció") for typed in ("col", "colle", "col·")),
    ("ראיתי ג׳ירפה בצה״ל.", "ראיתי גיר", "ג׳ירפה"),
    ("ראיתי ג׳ירפה בצה״ל.", "ראיתי ג'י", "ג'ירפה"),
    ("ראיתי ג׳ירפה בצה״ל.", "ראיתי ג׳ירפה בצה", "בצה״ל"),
    ("Men oʻzbek.", "Men o‘z", "o‘zbek"),
    ("Eu știu asta.", "Eu şti", "știu"),
    ("این کتاب است.", "این كتا", "کتاب"),
    ("ذهب إلى المدرسة.", "ذهب الي", "إلى"),
    ("ذهب إلى المدرسة.", "ذهب إلى المدرسه", "المدرسة"),
    ("Prendo un po' di pane.", "Prendo un p", "po'"),
    ("Dice 'ciao' a tutti.", "Dice 'ci", "ciao"),
]
CASE = [
    ("please call me tomorrow.", "please call me Tomo", "Tomorrow"),
    ("please call me tomorrow.", "please call me TOMO", "TOMORROW"),
    ("we don't know.", "we DONT", "DON'T"),
    ("Die Straße ist lang.", "Die STRA", "STRASSE"),
    ("Die Größe ist gut.", "Die GRÖß", "GRÖSSE"),
    ("Jutro kupię chleb.", "JUTRO KU", "KUPIĘ"),
    ("Jutro kupię chleb.", "JUTRO KUPIĘ ", "CHLEB"),
    ("Use the HTML/JSON format.", "Use the HTML/JSON ", "format"),
    ("I saw UNICEF USA. It was big.", "I saw UNICEF USA. I", "It"),
    ("Wir fahren nach Zürich.", "Wir fahren nach ZU", "ZÜRICH"),
    ("Ο κόσμος είναι μικρός.", "Ο ΚΟΣ", "ΚΟΣΜΟΣ"),
    ("Το ρολόι είναι μικρό.", "Το ΡΟΛ", "ΡΟΛΟΪ"),
    ("Το ρολόι είναι μικρό.", "Το ρολόι ΕΙΝ", "ΕΙΝΑΙ"),
    ("Ο κόσμος είναι μικρός.", "Ο Κο", "Κόσμος"),
    ("she left NASA with an iPhone.", "she left nas", "NASA"),
    ("she left NASA with an iPhone.", "she left NASA with an iph", "iPhone"),
]
THAI, LAUGHTER = "วันนี้อากาศดีมากฉันดื่มน้ำทำงาน", "진짜 웃겨 ㅋㅋㅋ 정말."
SENTENCES = (*dict.fromkeys(sentence for sentence, _, _ in (*MARKS, *CASE)), THAI, LAUGHTER)


class Reciter(Engine):
    """Predicts the next token of each sentence that starts as the text does, the first one most. Else, `favoured`."""

    def __init__(self, encoder, sentences, favoured=()):
        super().__init__(SimpleNamespace(config=None, graph="reciter", program=SimpleNamespace(runtime="none")))
        self.size, self.favoured, self.reads = encoder.tokenizer.vocab_size, list(favoured), 0
        self.space = encoder.tokenizer.encode("a .")[-1]
        self.sequences = [(*encoder.start, *encoder.tokenizer.encode(text)) for text in sentences]

    def advance(self, branches):
        self.reads += 1
        return [Advanced(self.logits(own.ids + ids), Snapshot(own.ids + ids)) for own, ids in branches]

    def logits(self, ids):
        logits = np.zeros(self.size, np.float32)
        logits[self.favoured] = 8
        logits[self.space] = 6  # so that words end
        for place, sequence in reversed(list(enumerate(self.sequences))):
            if sequence[: len(ids)] == ids and len(sequence) > len(ids):
                logits[sequence[len(ids)]] = 20 - place
        return logits

    def score(self, snapshot, shared, tails):
        raise NotImplementedError
