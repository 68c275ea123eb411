#if os(iOS)
    import UIKit

    public typealias TextProxy = UITextDocumentProxy
#else
    /// The part of `UITextDocumentProxy` that the library uses, for systems that have no UIKit.
    @MainActor public protocol TextProxy: AnyObject {
        var documentContextBeforeInput: String? { get }
        var documentContextAfterInput: String? { get }
        var selectedText: String? { get }

        func insertText(_ text: String)
        func deleteBackward()
    }
#endif
