import Foundation

/// A text for the suggestion bar, which knows the place in the field that it was made for.
public struct Suggestion: Sendable {
    public let text: String
    /// The text that stays before it, the typed end that it replaces, and what it puts there.
    private let kept: Text
    private let replaced: Text
    private let inserted: Text

    /// Makes a suggestion for a field that has `context` before its cursor, the end of which it `replaces`.
    public init(_ text: String, replacing replaces: String = "", in context: String, needsSpace: Bool = false) {
        self.text = text
        kept = Text(context).removingSuffix(Text(replaces))
        replaced = Text(Text(context).dropFirst(kept.count))
        inserted = (needsSpace ? [" "] : []) + Text(text)
    }

    /// Puts the suggestion in place of what was typed for it, even if the user has typed or deleted part of it since.
    ///
    /// - Returns: False, with the field unchanged, if text is selected or the cursor is no longer at that place.
    @MainActor @discardableResult
    public func apply(to proxy: any TextProxy) -> Bool {
        var current = Text(proxy.documentContextBeforeInput ?? "")
        guard proxy.selectedText?.isEmpty ?? true, let typed = typedLength(in: current) else { return false }
        let wanted = Text(current.dropLast(typed)) + inserted
        // A field may delete a code point or a whole cluster, so look after each. What went too far is typed again.
        while !wanted.starts(with: current) {
            proxy.deleteBackward()
            current.removeLast(Self.deletedLength(from: current, leaving: Text(proxy.documentContextBeforeInput ?? "")))
        }
        if wanted.count > current.count { proxy.insertText(Text(wanted.dropFirst(current.count)).string) }
        return true
    }

    /// Finds how much of the field's text is typed for this suggestion by now.
    private func typedLength(in current: Text) -> Int? {
        ([replaced.count] + Array(0...max(replaced.count, inserted.count))).first { length in
            guard length <= current.count, Self.endAlike(current.dropLast(length), kept) else { return false }
            let typed = Text(current.suffix(length))
            return replaced.starts(with: typed) || Self.loose(inserted).starts(with: Self.loose(typed))
        }
    }

    private static func deletedLength(from before: Text, leaving after: Text) -> Int {
        if !after.isEmpty, after.count < before.count, before.starts(with: after) { return before.count - after.count }
        // The start of what iOS shows has moved. If nothing matches, it has not heard from the field yet.
        let cluster = before.string.last?.unicodeScalars.count ?? 1
        return (1...cluster).first { after != before && endAlike(before.dropLast($0), after) } ?? cluster
    }

    /// Compares two views of the text before one place. iOS shows only the end of a long text, so their starts may differ.
    private static func endAlike(_ first: ArraySlice<Unicode.Scalar>, _ second: Text) -> Bool {
        let overlap = min(first.count, second.count)
        return (overlap >= 8 || first.count == second.count) && first.suffix(overlap) == second.suffix(overlap)
    }

    /// Drops case and accents, which a suggestion may add to what is typed.
    private static func loose(_ text: Text) -> Text {
        Text(text.string.folding(options: [.caseInsensitive, .diacriticInsensitive], locale: nil))
    }
}
