// Mock text fields, and someone typing into one.
import Foundation
import VPackModels

final class Field: TextProxy {
    enum Deleting: String, Decodable {
        case grapheme, codePoint
    }

    var text: [Unicode.Scalar]
    var documentContextAfterInput: String?
    var selectedText: String?
    private let deleting: Deleting
    /// How many code points before the cursor the keyboard is shown.
    private let window: Int
    /// If set, the keyboard is shown this, whatever it does.
    var stale: String?

    init(_ text: String = "", deleting: Deleting = .grapheme, window: Int = .max) {
        (self.text, self.deleting, self.window) = (Array(text.unicodeScalars), deleting, window)
    }

    var documentContextBeforeInput: String? { stale ?? (text.isEmpty ? nil : string(text.suffix(window).map(\.value))) }

    func insertText(_ inserted: String) { text += inserted.unicodeScalars }

    func deleteBackward() {
        let cluster = string(text.map(\.value)).last?.unicodeScalars.count ?? 0
        text.removeLast(deleting == .grapheme ? cluster : min(cluster, 1))
    }
}

/// A suggestion that was made when the field had `before`, and is tapped when it has `now`.
struct Edit: Decodable {
    let before: String
    let replaces: String
    let text: String
    let now: String
    let deleting: Field.Deleting
    let window: Int?
    let needsSpace: Bool?
    let selected: String?
    /// The text after the cursor, then and now.
    let after: [String]?
    let isStale: Bool?
}

struct Edited: Encodable {
    let applied: Bool
    let text: [UInt32]
}

@MainActor func apply(_ edit: Edit) -> Edited {
    let (before, now) = (
        Field(edit.before, window: edit.window ?? .max),
        Field(edit.now, deleting: edit.deleting, window: edit.window ?? .max)
    )
    (before.documentContextAfterInput, now.documentContextAfterInput) = (edit.after?[0], edit.after?[1])
    now.selectedText = edit.selected
    if edit.isStale == true { now.stale = edit.now }
    let suggestion = Suggestion(
        edit.text, replacing: edit.replaces, in: before,
        needsSpace: edit.needsSpace ?? false)
    return Edited(applied: suggestion.apply(to: now), text: now.text.map(\.value))
}

/// What a handler got, and what the field had then.
struct Shown: Encodable {
    let field: String
    let texts: [String]
    let refusal: String?
}

/// Types each key with no pause, and asks for suggestions after it. A key in angle brackets does something else.
@MainActor func type(_ keys: [String], with make: (@escaping Suggester.Handler) -> Suggester) async -> [Shown] {
    let field = Field()
    let (lists, continuation) = AsyncStream.makeStream(of: [Suggestion].self)
    var (shown, bar, waiting) = ([Shown](), [Suggestion](), lists.makeAsyncIterator())
    let suggester = make { found, error in
        let text = field.documentContextBeforeInput ?? ""
        shown.append(Shown(field: text, texts: found.map(\.text), refusal: error.flatMap { refusal($0).refusal }))
        continuation.yield(found)
    }
    for key in keys {
        switch key {
        case "<prepare>": suggester.prepare()
        case "<hide>": suggester.hide()
        case "<wait>": bar = await waiting.next(isolation: MainActor.shared) ?? []
        case "<call>":
            let calls = suggester.model?.statistics.calls
            while suggester.model?.statistics.calls == calls { try? await Task.sleep(for: .milliseconds(1)) }
        case _ where key.hasPrefix("<move "):
            let paths = key.dropLast().split(separator: " ").map(String.init)
            try? FileManager.default.moveItem(atPath: paths[1], toPath: paths[2])
        case "<correct>": suggester.correct(in: field)
        case "<tap>": bar.first?.apply(to: field)
        case "<tap last>": bar.last?.apply(to: field)
        case _ where key.hasPrefix("<convert "): suggester.convert(String(key.dropFirst(9).dropLast()), in: field)
        case _ where key.hasPrefix("<rank "):
            let words = key.dropLast().split(separator: " ").dropFirst().map(String.init)
            suggester.rank(Array(words.dropFirst()), replacing: words[0], in: field)
        default:
            field.insertText(key)
            suggester.complete(in: field)
        }
    }
    return shown
}
