import Foundation

/// A text for the suggestion bar, which knows the place in the field that it was made for.
public struct Suggestion: Sendable {
    /// A field's text on both sides of its cursor, as far as iOS shows it.
    struct Place {
        let before: Text
        let after: Text

        @MainActor init(in proxy: any TextProxy) {
            (before, after) = (
                Text(proxy.documentContextBeforeInput ?? ""), Text(proxy.documentContextAfterInput ?? "")
            )
        }
    }

    public let text: String
    /// Set if it came from `Suggester.convert`. It has the keys that are left, and the reading to learn.
    public private(set) var conversion: Conversion?
    /// The text that stays before it, the typed end that it replaces, what it puts there, and what follows.
    private let kept: Text
    private let replaced: Text
    private var inserted: Text
    private let following: Text

    /// Makes a suggestion of your own for the field as it is now. It `replaces` that end of the text before the cursor.
    @MainActor public init(
        _ text: String, replacing replaces: String = "", in proxy: any TextProxy, needsSpace: Bool = false
    ) {
        self.init(text, replacing: replaces, at: Place(in: proxy), needsSpace: needsSpace)
    }

    init(_ text: String, replacing replaces: String, at place: Place, needsSpace: Bool = false) {
        self.text = text
        kept = place.before.removingSuffix(Text(replaces))
        replaced = Text(place.before.dropFirst(kept.count))
        inserted = (needsSpace ? [" "] : []) + Text(text)
        following = place.after
    }

    /// The keys that the conversion leaves stay in the field.
    init(_ conversion: Conversion, of keys: String, at place: Place) {
        self.init(conversion.text, replacing: keys, at: place)
        self.conversion = conversion
        if !replaced.isEmpty { inserted += Text(conversion.rest) }
    }

    /// Puts the suggestion in place of what was typed for it, even if the user has typed or deleted part of it since.
    ///
    /// - Returns: False, with the field unchanged, if text is selected or the cursor is no longer at that place.
    @MainActor @discardableResult
    public func apply(to proxy: any TextProxy) -> Bool {
        let place = Place(in: proxy)
        // Only the text after the cursor tells a move to the left from a deletion.
        guard proxy.selectedText?.isEmpty ?? true,
            Self.endAlike(ArraySlice(place.after.reversed()), following.reversed()),
            let typed = typedLength(in: place.before)
        else { return false }
        let wanted = Text(place.before.dropLast(typed)) + inserted
        var current = place.before
        // A field may delete a code point or a whole cluster, so look after each. What went too far is typed again.
        while !wanted.starts(with: current) {
            proxy.deleteBackward()
            current.removeLast(Self.deletedLength(from: current, leaving: Place(in: proxy).before))
        }
        if wanted.count > current.count { proxy.insertText(Text(wanted.dropFirst(current.count)).string) }
        return true
    }

    @MainActor func isCurrent(in proxy: any TextProxy) -> Bool { Place(in: proxy).before == kept + replaced }

    /// Finds how much of the field's text is typed for this suggestion by now. With all of it gone, the place is too.
    private func typedLength(in current: Text) -> Int? {
        let others = min(replaced.count, 1)...max(replaced.count, inserted.count)
        return ([replaced.count] + others).first { length in
            guard length <= current.count, Self.endAlike(current.dropLast(length), kept) else { return false }
            let typed = Text(current.suffix(length))
            return replaced.starts(with: typed) || Self.loose(inserted).starts(with: Self.loose(typed))
        }
    }

    private static func deletedLength(from before: Text, leaving after: Text) -> Int {
        if !after.isEmpty, after.count < before.count, before.starts(with: after) { return before.count - after.count }
        // The start of what iOS shows has moved. If nothing matches, it has not heard from the field yet.
        let cluster = before.string.last?.unicodeScalars.count ?? 1
        return (1...cluster).first { after != before && after.ends(with: before.dropLast($0)) } ?? cluster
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
