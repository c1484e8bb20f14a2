"""Joins the texts that several processes log at one step."""

from .._base.messages import Item


def join_items(kind: str, items: list[Item]) -> Item | None:
    """Give None for a kind that cannot be joined."""
    from .parsing import Summary

    if kind != "text":
        return None
    summaries = [Summary.FromString(item.data) for item in items]
    texts = [text for one in summaries for text in one.value[0].tensor.string_val]
    summaries[-1].value[0].tensor.string_val[:] = [b"\n\n".join(texts)]
    return items[-1]._replace(data=summaries[-1].SerializeToString())
